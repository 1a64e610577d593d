//! How much memory is left for compilers. This is known only on Linux.

use std::fs;
use std::path::Path;

use super::Env;

/// The available memory in bytes: the smallest amount that the machine or any enclosing cgroup has
/// left.
pub(crate) fn available(env: &Env) -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(path).ok();
    // FATBIN_SEARCH_ROOT hides this machine's toolkits and libraries, and must not hide its memory.
    let search_root = env.system_folder("");
    let root =
        if search_root.join("proc/meminfo").exists() { &search_root } else { Path::new("/") };
    let machine = field(&read(&root.join("proc/meminfo"))?, "MemAvailable:").map(|kib| kib << 10);
    let mut left = Vec::from_iter(machine);
    for line in read(&root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let (mount, limits, usage, prefix, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..]
        {
            // Above `memory.high` nothing is killed, but every process is slowed to a crawl.
            ["0", "", group] => {
                ("sys/fs/cgroup", &["memory.max", "memory.high"][..], "memory.current", "", group)
            }
            [_, "memory", group] => (
                "sys/fs/cgroup/memory",
                &["memory.limit_in_bytes"][..],
                "memory.usage_in_bytes",
                "total_",
                group,
            ),
            _ => continue,
        };
        // A container sees its own cgroup at the root, whatever this path says.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = root.join(mount).join(group);
            let number = |file: &str, name: &str| field(&read(&folder.join(file))?, name);
            let Some(usage) = number(usage, "") else { continue };
            // The kernel reclaims cached files when it must, so they count as free. That includes
            // the active list, where a file goes once it has been read twice.
            let cached =
                |list| number("memory.stat", &format!("{prefix}{list}_file ")).unwrap_or(0);
            let used = usage.saturating_sub(cached("active")).saturating_sub(cached("inactive"));
            left.extend(
                limits.iter().filter_map(|limit| Some(number(limit, "")?.saturating_sub(used))),
            );
        }
    }
    left.into_iter().min()
}

/// The number on the line that starts with `name`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// The peak memory of the largest child process that has ended.
#[allow(unsafe_code)]
pub(crate) fn largest_child() -> u64 {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: `rusage` is plain numbers, and `getrusage` writes one.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
            usage
        };
        u64::try_from(usage.ru_maxrss).unwrap_or(0) << 10
    }
    #[cfg(not(target_os = "linux"))]
    0
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::sys::sandbox::Sandbox;

    #[test]
    fn a_search_root_without_proc_leaves_the_limit_on() {
        assert_eq!(available(&Sandbox::new().env()).is_some(), cfg!(target_os = "linux"));
    }

    #[test]
    fn the_tightest_limit_counts_and_cached_files_do_not() {
        let sandbox = Sandbox::new();
        sandbox.file("proc/meminfo", "MemTotal: 64 kB\nMemAvailable:   32 kB\n");
        sandbox.file("proc/self/cgroup", "4:memory:/elsewhere\n0::/outer/inner\n");
        sandbox.file("sys/fs/cgroup/outer/inner/memory.max", "max\n");
        assert_eq!(available(&sandbox.env()), Some(32 << 10));
        for (name, text) in [
            ("max", "9000\n"),
            ("current", "5000\n"),
            ("stat", "anon 1\ninactive_file 500\nactive_file 1500\n"),
        ] {
            sandbox.file(&format!("sys/fs/cgroup/outer/memory.{name}"), text);
        }
        assert_eq!(available(&sandbox.env()), Some(6000));
        sandbox.file("sys/fs/cgroup/outer/inner/memory.high", "4000\n");
        sandbox.file("sys/fs/cgroup/outer/inner/memory.current", "1000\n");
        assert_eq!(available(&sandbox.env()), Some(3000));
        sandbox.file("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n");
        sandbox.file("sys/fs/cgroup/memory/memory.usage_in_bytes", "200\n");
        assert_eq!(available(&sandbox.env()), Some(500));
        let stat = "active_file 1\ntotal_inactive_file 20\ntotal_active_file 30\n";
        sandbox.file("sys/fs/cgroup/memory/memory.stat", stat);
        assert_eq!(available(&sandbox.env()), Some(550));
    }
}
