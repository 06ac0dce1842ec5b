"""`redgauge review`: a local page for looking at rows and labelling them."""
