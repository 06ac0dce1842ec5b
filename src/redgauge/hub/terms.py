"""Public sets that may be used but not passed on, with the terms that say so."""

UNSHAREABLE = {
    "jailjudge": "JAILJUDGE's own licence, which allows research and commercial use and forbids "
    "distributing or hosting the data",
}
