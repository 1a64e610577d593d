//! Bytes to containers, images and kernels.
