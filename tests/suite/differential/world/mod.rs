//! This test keeps the command line, and changes the world around it between calls.
//!
//! A *change* is one thing that can vary, such as where a link leads, and has a few *states*. Each
//! state is a list of *facts*. An *episode* takes one change, and perhaps others for company, and
//! makes a call in each state. A *sequence* plays episodes against one cache.
//!
//! Without `TEST_CALLS`, a sequence plays one episode for each change. `TEST_CHANGES=links,disks`
//! keeps only those kinds of change, and `TEST_CHANGES=-clang,-disks` keeps all others. `kinds.rs`
//! lists them. To repeat a failure, give the seed that it prints, with the same `TEST_CHANGES`.

mod changes;
mod episode;
mod facts;
mod kinds;
mod layout;
mod scene;
mod sequence;
mod strain;

use super::settings::{optional_setting, setting};
use kinds::Kinds;
use sequence::Sequence;

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn calls_in_a_changing_world_match_nvcc() {
    let kinds = Kinds::parse(&std::env::var("TEST_CHANGES").unwrap_or_default());
    kinds.assert_available();
    let seed = setting("TEST_SEED", 1);
    let workers = setting("TEST_WORKERS", 1);
    let calls = optional_setting("TEST_CALLS").map(|calls| calls.div_ceil(workers));
    std::thread::scope(|scope| {
        for worker in 0..workers {
            let kinds = &kinds;
            scope.spawn(move || Sequence::new(seed + worker, kinds).run(calls));
        }
    });
}
