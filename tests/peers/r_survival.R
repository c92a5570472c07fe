# Run by r_survival.py. Kaplan-Meier and Aalen-Johansen risks, restricted means and quantiles.
library(survival)

table_of <- function(name) read.csv(paste0(name, ".csv"))
by_rows <- function(values, times) matrix(values, ncol = length(times), byrow = TRUE)

by_arm <- function(fit, times, level) {
  at <- summary(fit, times = times)
  areas <- sapply(times, function(t) summary(fit, rmean = t)$table[, "rmean"])
  area_errors <- sapply(times, function(t) summary(fit, rmean = t)$table[, "se(rmean)"])
  list(
    times = times, risk = by_rows(1 - at$surv, times), error = by_rows(at$std.err, times),
    at_risk = by_rows(at$n.risk, times), rmst = unname(areas), rmst_error = unname(area_errors),
    level = level, quantile = as.vector(quantile(fit, level)$quantile)
  )
}
plain <- function(name, ...) by_arm(survfit(Surv(time, event) ~ arm, table_of(name)), ...)

by_cause <- function(name, times) {
  fit <- survfit(Surv(time, factor(cause)) ~ arm, table_of(name))
  at <- summary(fit, times = times)
  list(
    times = times, survival = by_rows(at$pstate[, 1], times), risk = by_rows(at$pstate[, 2], times),
    competing = by_rows(at$pstate[, 3], times), error = by_rows(at$std.err[, 2], times),
    time_lost = unname(sapply(times, function(t) summary(fit, rmean = t)$table[3:4, "rmean"]))
  )
}

augmented <- function(name, covariates, time) {
  library(prodlim)
  library(riskRegression)
  data <- transform(table_of(name), arm = factor(arm))
  data$status <- NULL
  model <- function(left, right) as.formula(paste(left, "~", right, covariates))
  fit <- ate(
    event = do.call(CSC, list(model("Hist(time, cause)", "arm +"), data)),
    treatment = do.call(glm, list(model("arm", ""), binomial, data)),
    censor = do.call(coxph, list(model("Surv(time, cause == 0)", "arm +"), data, x = TRUE)),
    data = data, times = time, cause = 1, estimator = "AIPTW", verbose = FALSE
  )$diffRisk
  list(time = time, covariates = covariates, estimate = fit$estimate, error = fit$se)
}

late <- survfit(Surv(entry, exit, event) ~ arm, table_of("retirees"), start.time = 816)
cat(jsonlite::toJSON(digits = NA, auto_unbox = TRUE, list(
  version = as.character(packageVersion("survival")),
  riskRegression = as.character(packageVersion("riskRegression")),
  prisoners = plain("prisoners", c(12, 36.5, 75, 80), 0.25),
  transplants = plain("transplants", c(100, 365, 900), 0.5),
  untied = plain("untied", c(0.01, 0.5, 1, 2), 0.5),
  retirees = by_arm(late, c(900, 960, 1080), 0.5),
  melanoma = by_cause("melanoma", c(1000, 1825, 3000)),
  gammopathy = by_cause("gammopathy", c(12, 120, 240)),
  augmented = list(
    melanoma = augmented("melanoma", "age + sex", 1825),
    gammopathy = augmented("gammopathy", "age", 120)
  )
)))
