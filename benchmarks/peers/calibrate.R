# One peer's 2PL or GPCM at its defaults, without standard errors. Arguments: the peer, a file of bytes, its rows.
# Prints "ready" once the data are read; then the seconds, every slope and every difficulty.
arguments <- commandArgs(TRUE); suppressMessages(library(arguments[1], character.only = TRUE))
X <- matrix(readBin(arguments[2], "integer", file.size(arguments[2]), size = 1), as.integer(arguments[3]))
X[X < 0] <- NA; colnames(X) <- paste0("item", seq_len(ncol(X))); top <- apply(X, 2, max, na.rm = TRUE)
at_top <- cbind(seq_along(top), top + 1); partial <- max(top) > 1
cat("ready\n"); flush(stdout())
seconds <- system.time(capture.output(fit <- switch(arguments[1],
  TAM = tam.mml.2pl(X, irtmodel = if (partial) "GPCM" else "2PL", verbose = FALSE),
  mirt = mirt(X, 1, if (partial) "gpcm" else "2PL", verbose = FALSE),
  sirt = rasch.mml2(X, est.a = seq_along(top), progress = FALSE)
)))[["elapsed"]]
cat(seconds, switch(arguments[1],
  TAM = c(fit$B[, 2, 1], -fit$AXsi[at_top] / top),
  mirt = { p <- coef(fit, simplify = TRUE)$items; c(p[, "a1"], -(if (partial) p[, paste0("d", 0:max(top))][at_top] / top else p[, "d"])) },
  sirt = c(fit$item$a, fit$item$a * (fit$item$b - fit$mean.trait)) * rep(c(fit$sd.trait, 1), each = length(top))
), "\n")
