//! A stand-in for the driver library.

use std::path::PathBuf;

use super::{Outcome, Project, command};

const SOURCE: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
/* The capability of a device, or 0 past the last. */
static int gpu(int device) {
    char *rest = getenv("GPUS");
    while (device--) strtol(rest, &rest, 10);
    return atoi(rest);
}
int cuInit(unsigned flags) {
    if (getenv("PID_FILE")) {
        FILE *file = fopen(getenv("PID_FILE"), "w");
        fprintf(file, "%d\n", getpid());
        fclose(file);
    }
    if (getenv("INIT_SECONDS")) sleep(atoi(getenv("INIT_SECONDS")));
    return getenv("INIT_ERROR") ? atoi(getenv("INIT_ERROR")) : gpu(0) ? 0 : 100;
}
int cuDriverGetVersion(int *out) { *out = atoi(getenv("VERSION")); return 0; }
int cuDeviceGetCount(int *out) { for (*out = 0; gpu(*out); ++*out); return 0; }
int cuDeviceGet(int *out, int ordinal) { *out = ordinal; return 0; }
int cuDeviceGetAttribute(int *out, int which, int device) {
    *out = which == 75 ? gpu(device) / 10 : gpu(device) % 10;
    return 0;
}
int cuDeviceGetName(char *out, int size, int device) { snprintf(out, size, "Card %d", device); return 0; }
"#;

/// A folder for LD_LIBRARY_PATH. Its driver reports the capabilities in GPUS, such as "80 120", and
/// the version in VERSION, such as 13000. Its `cuInit` writes its process id to PID_FILE, takes
/// INIT_SECONDS and gives INIT_ERROR, where those are set.
pub fn fake_driver(project: &Project) -> PathBuf {
    let dir = project.write("driver/driver.c", SOURCE).dir.join("driver");
    let mut cc = command("cc");
    cc.args(["-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"]).current_dir(&dir);
    Outcome::of(&mut cc).succeeds();
    std::fs::copy(dir.join("libcuda.so.1"), dir.join("libnvidia-ptxjitcompiler.so.1")).unwrap();
    dir
}
