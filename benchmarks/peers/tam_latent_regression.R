# TAM's latent regression with plausible values, items fixed. Arguments: CSVs of students and of items.
# Prints the seconds, then the weighted regression of the first domain's mean plausible value.
suppressMessages(library(TAM))
d <- read.csv(commandArgs(TRUE)[1]); items <- read.csv(commandArgs(TRUE)[2]); X <- d[items$item]
Y <- as.matrix(d[grep("^y", names(d))]); domains <- unique(items$domain); top <- sapply(X, max, na.rm = TRUE)
Q <- sapply(domains, function(domain) as.numeric(items$domain == domain))
xsi <- unlist(Map(function(b, step, top) if (top == 1) b else b + c(step, -step), items$difficulty, items$step, top))
cat(system.time({
  # With three domains, 1,500 random nodes in place of the default 9,261, and a stop after 3 iterations: a lower bound.
  control <- if (length(domains) > 1) list(snodes = 1500, QMC = FALSE, maxiter = 3) else list()
  fit <- tam.mml(X, Y = Y, Q = Q, xsi.fixed = cbind(seq_along(xsi), xsi), pweights = d$weight, verbose = FALSE, control = control)
  values <- tam.pv(fit, nplausible = 20, verbose = FALSE)$pv
})[["elapsed"]], coef(lm(rowMeans(values[grep("Dim1$", names(values))]) ~ Y, weights = d$weight)), "\n")
