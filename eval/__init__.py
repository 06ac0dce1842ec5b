"""The stages that measure: agreement with people, and the assessment."""
