"""From stored timepoints to what a study or a model sees."""
