//! The `allow` key: errors that an author turns into warnings.

use super::document::{Node, Value};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Allowance {
    UnregisteredLaunch,
    SharedLauncher,
    DependencyGap,
}

impl Allowance {
    pub fn name(self) -> &'static str {
        match self {
            Allowance::UnregisteredLaunch => "unregistered-launch",
            Allowance::SharedLauncher => "shared-launcher",
            Allowance::DependencyGap => "dependency-gap",
        }
    }

    pub(super) fn read(node: &Node) -> Result<Vec<Self>> {
        let all = [Self::UnregisteredLaunch, Self::SharedLauncher, Self::DependencyGap];
        let items =
            if let Value::List(items) = &node.value { items } else { std::slice::from_ref(node) };
        items.iter().map(|item| item.choice(&all.map(|it| (it.name(), it)))).collect()
    }
}
