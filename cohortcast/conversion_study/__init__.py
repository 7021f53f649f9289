"""The stable against progressive MCI study of Samper-González et al. (2019)."""
