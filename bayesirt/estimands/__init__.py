"""What is reported: each figure as a function of the model's parameters, and the scale of points."""
