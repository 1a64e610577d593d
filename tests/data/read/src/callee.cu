__device__ int FUNCTION(int x) { return 3 * x; }
