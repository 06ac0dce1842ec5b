"""The parts of the two attackers' training, and hardening, which trains a target against them."""
