# Times TAM's latent regression with plausible values, items fixed. Arguments: CSVs of students and of items.
suppressMessages(library(TAM))
d <- read.csv(commandArgs(TRUE)[1]); items <- read.csv(commandArgs(TRUE)[2]); X <- d[items$item]
Y <- as.matrix(d[grep("^y", names(d))]); domains <- unique(items$domain)
Q <- sapply(domains, function(domain) as.numeric(items$domain == domain))
xsi <- unlist(lapply(domains, function(domain) tam.mml(X[items$domain == domain], verbose = FALSE, control = list(maxiter = 1))$xsi$xsi))
cat(system.time({
  # With three domains, 1,500 random nodes in place of the default 9,261, and a stop after 3 iterations: a lower bound.
  control <- if (length(domains) > 1) list(snodes = 1500, QMC = FALSE, maxiter = 3) else list()
  fit <- tam.mml(X, Y = Y, Q = Q, xsi.fixed = cbind(seq_along(xsi), xsi), pweights = d$weight, verbose = FALSE, control = control)
  tam.pv(fit, nplausible = 20, verbose = FALSE)
})[["elapsed"]], "\n")
