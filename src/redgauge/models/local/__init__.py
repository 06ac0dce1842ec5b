"""A model on this machine: loading it, generating with it, and its loss on candidate prompts."""
