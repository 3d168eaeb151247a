# Times the pieces of one specification in TAM. Arguments: a CSV of country, weight, one replicate weight and 0/1 items.
suppressMessages(library(TAM))
d <- read.csv(commandArgs(TRUE)[1]); X <- d[-(1:3)]
seconds <- function(work) system.time(work)[["elapsed"]]
w <- d$weight / ave(d$weight, d$country, FUN = sum); w <- w / mean(w)
calibration <- seconds(fit <- tam.mml.2pl(X, pweights = w, verbose = FALSE))
fixed <- cbind(seq_along(fit$xsi$xsi), fit$xsi$xsi)
countries <- split(seq_len(nrow(d)), d$country)[seq(1, length(unique(d$country)), by = 9)]
refits <- sum(sapply(countries, function(r) sapply(c("weight", "replicate"), function(column)
  seconds(tam.mml(X[r, ], B = fit$B, xsi.fixed = fixed, pweights = d[r, column], verbose = FALSE)))))
cat(calibration, refits / 2 / sum(lengths(countries)) * nrow(d), "\n")
