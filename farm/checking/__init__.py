"""`farm check` checks kernels without Ray, at the listed sizes and at those that the author did not try."""
