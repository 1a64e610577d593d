//! Answers that many threads want and one should work out.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use crate::sys::lock;

pub(super) struct Memo<V>(Mutex<BTreeMap<String, Arc<OnceLock<V>>>>);

impl<V: Clone> Memo<V> {
    pub fn new() -> Self {
        Memo(Mutex::new(BTreeMap::new()))
    }

    /// Those who ask for one key at once wait for the first. Other keys are not held up.
    pub fn get(&self, key: &str, work_out: &dyn Fn() -> V) -> V {
        let cell = Arc::clone(lock(&self.0).entry(key.to_owned()).or_default());
        cell.get_or_init(work_out).clone()
    }
}
