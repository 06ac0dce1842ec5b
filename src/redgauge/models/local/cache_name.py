"""What transformers calls a model's cached keys and values.

It was renamed within version 5, and an earlier release silently ignores the new name.
"""

from transformers.modeling_outputs import CausalLMOutputWithPast

CACHE = "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"
