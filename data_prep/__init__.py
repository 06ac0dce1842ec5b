"""The stages that make data: collect, label, build a dataset."""
