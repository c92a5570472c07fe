# Run by r_lmtp.py. Each strategy's mean, by GLMs on the whole past, with no folds.
library(lmtp)
set.seed(1)

means <- function(data, ...) {
  fits <- lapply(list(static_binary_off, static_binary_on), function(shift) {
    lmtp_tmle(data, shift = shift, mtp = FALSE, folds = 1, control = lmtp_control(.trim = 1), ...)$estimate
  })
  list(mean = sapply(fits, function(fit) fit@x), error = sapply(fits, function(fit) fit@std_error))
}

years <- 1984:1987
wages <- means(
  read.csv("wages.csv"), trt = paste0("union", years), outcome = "lwage1987",
  baseline = c("educ1983", "black1983", "hisp1983", "union1983"), outcome_type = "continuous",
  time_vary = lapply(years, function(y) c(paste0("married", y), paste0("lwage", y - 1)))
)

# lmtp wants an event carried forwards, and gives the chance of not having it.
data <- read.csv("events.csv")
for (name in c("y", "other")) for (t in 2:3) {
  own <- paste0(name, t)
  data[[own]] <- ifelse(is.na(data[[own]]), data[[paste0(name, t - 1)]], data[[own]])
}
events <- means(
  data, trt = paste0("a", 1:3), outcome = paste0("y", 1:3), compete = paste0("other", 1:3),
  baseline = "z1", time_vary = as.list(paste0("x", 1:3)), outcome_type = "survival"
)
cat(jsonlite::toJSON(digits = NA, auto_unbox = TRUE, list(
  version = as.character(packageVersion("lmtp")), wages = wages, events = events
)))
