"""One run's analysis from denoising to the model (`analysis`), and the optional features."""
