# Writes this folder's files with R and haven, so that the readers meet files that they did not write. All is made up.
library(haven)
visits <- data.frame(
  participant_id = c("a", "a", "b", "b"),
  visit_date = as.Date(c("2019-03-04", "2020-04-17", "2019-06-02", "2021-01-25")),
  mmse = c(29L, NA, 25L, 19L),
  diagnosis = factor(c("MCI", "Dementia", NA, "CN")),
  name = "Zoë Quillfeather"
)
visits$moca <- labelled_spss(c(28, 9, 20, 1), c(Deaf = 9), na_values = 9, na_range = c(0, 2))
people <- data.frame(
  participant_id = c("a", "b"),
  sex = labelled(c(2, 1), c(Male = 1, Female = 2)),
  # In UTC these are the evening before.
  birth_date = as.POSIXct(c("1950-01-01", "1940-06-01"), tz = "Asia/Tokyo")
)
helper <- function(x) x
save(visits, people, helper, file = "study.RData")
saveRDS(visits, "visits.rds", compress = "xz")
saveRDS(1:3, "numbers.rds")
saveRDS(data.frame(participant_id = "a", month = as.difftime(c(0, 487), units = "days")), "difftime.rds")
