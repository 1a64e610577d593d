//! Finding nvcc, and asking it what it can do.
