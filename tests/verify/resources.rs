//! The kernels' resources are those that NVIDIA's cuobjdump shows.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::support::{Cuda, Outcome, Project, command, pip_install};
use crate::{json, run};

/// Compares every kernel on every arch, and returns how many distinct lines were compared.
fn compare(file: &Path, cuobjdump_release: &str) -> usize {
    let cuobjdump = Cuda::install(cuobjdump_release).nvcc.with_file_name("cuobjdump");
    let usage_of = |file: &Path| {
        Outcome::of(command(&cuobjdump).arg("-res-usage").arg(file)).succeeds().stdout
    };
    let report = json(&run("inspect --kernels --json", &[file]).succeeds());
    let containers = report["files"][0]["containers"].as_array().unwrap();
    let mut usage = usage_of(file);
    // cuobjdump does not look in data sections, where CUDA 13.5's cuRAND has most of its kernels.
    let (bytes, mut unseen) = (fs::read(file).unwrap(), Vec::new());
    for container in containers.iter().filter(|it| it["section"] == ".data") {
        let [offset, size] =
            ["offset", "size"].map(|key| container[key].as_u64().unwrap() as usize);
        unseen.extend_from_slice(&bytes[offset..offset + size]);
    }
    if !unseen.is_empty() {
        let extracted = tempfile::Builder::new().suffix(".fatbin").tempfile().unwrap();
        fs::write(&extracted, unseen).unwrap();
        usage += &usage_of(extracted.path());
    }
    let mut theirs = BTreeSet::new();
    for image in usage.split("arch = sm_").skip(1) {
        let arch = image.lines().next().unwrap();
        for function in image.split(" Function ").skip(1) {
            let words = Vec::from_iter(function.split_whitespace().take(4));
            theirs.insert(format!("{arch} {}", words.join(" ")));
        }
    }
    let mut ours = BTreeSet::new();
    for image in containers.iter().flat_map(|container| container["images"].as_array().unwrap()) {
        for kernel in
            image["kernels"].as_array().unwrap().iter().filter(|_| image["kind"] == "sass")
        {
            let [arch, symbol] = [&image["arch"], &kernel["symbol"]].map(|it| it.as_str().unwrap());
            let shared =
                kernel["shared"].as_u64().unwrap() + kernel["reserved_shared"].as_u64().unwrap();
            let (registers, stack) =
                (&kernel["registers"], kernel["stack"].to_string().replace("null", "UNKNOWN"));
            ours.insert(format!("{arch} {symbol}: REG:{registers} STACK:{stack} SHARED:{shared}"));
        }
    }
    theirs.retain(|line| !line.contains("not_a_kernel"));
    assert_eq!(ours.symmetric_difference(&theirs).next(), None);
    ours.len()
}

#[test]
fn resources_are_cuobjdumps_for_whole_and_linked_code() {
    let project = Project::new("");
    // cuobjdump shows no sign of recursion in what ptxas 12.9 and 13.0 write.
    let nvcc = |args: String| {
        let mut nvcc = command(Cuda::install("13.5").nvcc);
        Outcome::of(nvcc.current_dir(&project.dir).args(args.split(' '))).succeeds()
    };
    project.write(
        "k.cu",
        "__device__ __noinline__ int not_a_kernel(int *p, int n) {
            volatile int frame[100];
            frame[n] = *p;
            return n ? not_a_kernel(p, n - 1) * frame[p[1]] + not_a_kernel(p, n - 2) : 0;
        }
        __global__ void recursive(int *p) { *p = not_a_kernel(p, p[2]); }
        __global__ void stack(int *p) { volatile int frame[300]; frame[p[0]] = 1; *p = frame[p[1]]; }
        __global__ void shared(int *p) {
            __shared__ int tile[100];
            tile[threadIdx.x] = *p;
            __syncthreads();
            *p = tile[p[1]];
        }",
    );
    let archs = "-w -gencode=arch=compute_75,code=[sm_75,sm_90]";
    nvcc(format!("{archs} -fatbin k.cu -o whole.fatbin"));
    nvcc(format!("{archs} -fatbin -rdc=true -dlink k.cu -o linked.fatbin"));
    for file in ["whole.fatbin", "linked.fatbin"] {
        assert_eq!(compare(&project.dir.join(file), "13.5"), 6);
    }
}

#[test]
#[ignore = "downloads"]
fn resources_are_cuobjdumps_for_published_curand() {
    for (wheel, library, release, kernels) in [
        ("nvidia-curand-cu12==10.3.5.147", "nvidia/curand/lib/libcurand.so.10", "12.4", 2248),
        ("nvidia-curand==10.4.5.76", "nvidia/cu13/lib/libcurand.so.10", "13.5", 671),
    ] {
        let folder = pip_install(&format!("curand-{release}"), &["--no-deps", wheel]);
        assert_eq!(compare(&folder.join(library), release), kernels);
    }
}
