# Run by r_questions.py.
library(lmtp)
set.seed(1)

# With boot = TRUE the estimates are those of the fitted models, with no simulation error.
jobs <- mediation::jobs
mediated <- function(outcome) {
  m <- lm(job_seek ~ treat + econ_hard + sex + age, jobs)
  y <- do.call(lm, list(outcome, jobs))
  fit <- suppressMessages(mediation::mediate(m, y, treat = "treat", mediator = "job_seek", boot = TRUE))
  list(indirect = fit$d1, error = sd(fit$d1.sims), direct = fit$z0)
}
linear <- mediated(depress2 ~ treat + job_seek + econ_hard + sex + age)
interacted <- mediated(depress2 ~ treat * job_seek + econ_hard + sex + age)

nhefs <- read.csv("nhefs.csv")
shifted <- function(trt, shift, baseline) {
  fit <- lmtp_tmle(
    nhefs, trt, "wt82_71", baseline, shift = shift, mtp = TRUE, folds = 1,
    outcome_type = "continuous", control = lmtp_control(.trim = 1)
  )$estimate
  list(mean = fit@x, error = fit@std_error)
}
baseline <- c("sex", "race", "age", "smokeyrs")
cat(jsonlite::toJSON(digits = NA, auto_unbox = TRUE, list(
  versions = sapply(c("mediation", "lmtp"), function(p) as.character(packageVersion(p))),
  linear = linear, interacted = interacted,
  rule = shifted("qsmk", function(data, trt) pmax(data[[trt]], 1 * (data$age > 50)), c(baseline, "wt71")),
  shift = shifted("wt71", function(data, trt) 0.95 * data[[trt]], baseline)
)))
