"""The effect of exercise on depression, in simulated data where the truth is -3.375."""

from tmleformula import datasets, tmle

df = datasets.exercise_depression(n=1000, seed=0)
print(tmle("depression ~ exercise | sex + therapy + antidepressant", data=df))
