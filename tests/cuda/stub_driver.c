/* A driver that can only say what it is: VERSION, the result of STARTING, and a GPU of MAJOR.5. */
int cuDriverGetVersion(int *version) { return *version = VERSION, 0; }
int cuInit(unsigned flags) { return STARTING; }
int cuGetErrorString(int result, const char **text) { return *text = "no device is detected", 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuCtxGetCurrent(void **context) { return *context = 0, 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { return *value = which == 75 ? MAJOR : 5, 0; }
