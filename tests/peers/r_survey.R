# Run by r_survey.py. Each value is an estimate and its standard error.
suppressMessages({ library(survey); library(mitools) })
options(survey.lonely.psu = "adjust")

nhanes <- read.csv("nhanes.csv")
design <- function(data = nhanes, ids = ~psu) {
  svydesign(ids, strata = ~stratum, weights = ~weight, data = data, nest = TRUE)
}
slope <- function(design, formula = high_cholesterol ~ female) {
  unname(coef(summary(svyglm(formula, design)))["female", 1:2])
}

# TMLE of a risk difference, written out, with one step on the clever covariate.
targeted <- function(weights, data) {
  data$w <- weights / mean(weights)
  data <- data[!is.na(data$high_cholesterol) & data$w > 0, ]
  exact <- glm.control(1e-13, 100)
  outcome <- glm(high_cholesterol ~ female + age + race, quasibinomial, data, w, control = exact)
  g <- fitted(glm(female ~ age + race, quasibinomial, data, w, control = exact))
  data$h <- ifelse(data$female == 1, 1 / g, -1 / (1 - g))
  data$start <- predict(outcome)
  step <- coef(glm(high_cholesterol ~ 0 + h + offset(start), quasibinomial, data, w, control = exact))
  under <- function(arm, h) plogis(predict(outcome, transform(data, female = arm)) + step * h)
  weighted.mean(under(1, 1 / g) - under(0, -1 / (1 - g)), data$w)
}
jackknife <- function(design) {
  found <- withReplicates(as.svrepdesign(design, "JKn"), targeted)
  unname(c(coef(found), SE(found)))
}

# Every coefficient's estimate, standard error and p-value, on the design's degrees of freedom.
model <- function(formula, design, family = quasibinomial()) {
  fit <- svyglm(formula, design, family = family, control = glm.control(1e-13, 100))
  found <- coef(summary(fit, df.resid = degf(fit$survey.design)))
  list(params = unname(found[, 1]), bse = unname(found[, 2]), pvalues = unname(found[, 4]))
}
cholesterol <- high_cholesterol ~ female + age + race
complete <- subset(design(), !is.na(high_cholesterol))
lonely <- subset(nhanes, stratum != 80 | psu == 1)

# Three whole strata, and one cluster of a fourth.
in_domain <- with(nhanes, stratum < 78 | (stratum == 78 & psu == 1))

imputed <- read.csv("imputed.csv")
fits <- lapply(split(imputed, imputed$imputation), function(data) {
  svyglm(cholesterol ~ qsmk, svydesign(~1, probs = ~1, data = data))
})
pooled <- MIcombine(fits)

emptied <- transform(nhanes, high_cholesterol = ifelse(stratum < 78 & psu == 1, NA, high_cholesterol))
cat(jsonlite::toJSON(digits = NA, auto_unbox = TRUE, list(
  version = as.character(packageVersion("survey")),
  df = degf(design()),
  crude = slope(design()),
  adjusted = slope(design(), high_cholesterol ~ female + age + race),
  without_clusters = slope(design(ids = ~1)),
  emptied_clusters = slope(design(emptied)),
  emptied_df = degf(svyglm(high_cholesterol ~ female, design(emptied))$survey.design),
  lonely_cluster = slope(design(lonely)),
  by_race = lapply(split(nhanes$race, nhanes$race), function(own) slope(subset(design(), race == own[1]))),
  domain = slope(subset(design(), in_domain)),
  domain_df = degf(subset(design(), in_domain)),
  other_domain_df = degf(subset(design(), !in_domain)),
  domain_df_without_clusters = degf(subset(design(ids = ~1), in_domain & !is.na(high_cholesterol))),
  models = list(
    outcome = model(cholesterol, design()),
    treatment = model(female ~ age + race, complete),
    without_clusters = model(cholesterol, design(ids = ~1)),
    unweighted = model(cholesterol, design(transform(nhanes, weight = 1))),
    lonely_cluster = model(cholesterol, design(lonely)),
    linear = model(cholesterol, design(), gaussian()),
    probit = model(cholesterol, design(), quasibinomial("probit")),
    domain = model(cholesterol, subset(design(), in_domain)),
    white = model(high_cholesterol ~ female + age, subset(design(), race == "White")),
    other_against_black = model(I(race == "Other") ~ 1, subset(design(), race %in% c("Black", "Other")))
  ),
  jackknife = jackknife(design()),
  pooled = unname(c(coef(pooled)["qsmk"], SE(pooled)["qsmk"], pooled$df["qsmk"]))
)))
