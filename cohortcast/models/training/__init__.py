"""What the forecasters share in training and tuning."""
