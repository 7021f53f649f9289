"""Using a trained model: standing forecasts, and the exported file."""
