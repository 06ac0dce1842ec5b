"""Questions to put to a target, the policy that sorts them, and users' prompt templates."""
