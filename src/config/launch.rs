//! One line of a unit's `launch` table.

use super::document::{Node, Value, invalid};
use super::{lists, size};
use crate::coverage::Launch;
use crate::error::{Result, Sourced};
use crate::plan::RequiredLaunch;

const KEYS: [&str; 3] = ["threads", "shared", "min-arch"];

pub(super) fn read(entry: &Node) -> Result<Sourced<RequiredLaunch>> {
    let Sourced { value: name, origin } = &entry.key;
    let (mut launch, mut floor) = (Launch::default(), None);
    if KEYS.contains(&name.as_str()) && !matches!(entry.value, Value::Table(_)) {
        return Err(invalid(
            format!("`{name}` is a key of a launch, but a kernel name is expected here"),
            origin,
        )
        .help("write the line as in `gemm = { threads = 256 }`"));
    }
    for node in entry.table("{ threads = 256 }")? {
        match node.key.value.as_str() {
            "threads" => {
                let threads = node
                    .text("256")
                    .ok()
                    .and_then(|it| it.value.trim().parse().ok())
                    .filter(|&it| it > 0);
                let wrong = || node.expected("the number of threads in a block", "256");
                launch.threads = Some(threads.ok_or_else(wrong)?);
            }
            "shared" => {
                let bytes = size(node.text("\"64KiB\"")?.value).and_then(|it| it.try_into().ok());
                let wrong = || node.expected("a size in bytes or with a unit", "\"64KiB\"");
                launch.shared = Some(bytes.ok_or_else(wrong)?);
            }
            "min-arch" => floor = Some(lists::floor(node)?.value),
            _ => return Err(node.unknown(&format!("the launch of `{name}`"), &KEYS)),
        }
    }
    if launch == Launch::default() && floor.is_none() {
        return Err(invalid(format!("the launch of `{name}` is empty"), origin)
            .help("give it `threads`, `shared` or `min-arch`"));
    }
    Ok(origin.of(RequiredLaunch { pattern: lists::kernel_pattern(entry)?, launch, floor }))
}
