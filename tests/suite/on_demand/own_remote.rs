//! This test tries a remote cache that the suite cannot start itself.

use crate::remote::shares;

#[test]
#[ignore = "needs the URL of a server of your own, such as BuildGrid, in TEST_REMOTE"]
fn another_server() {
    let url = std::env::var("TEST_REMOTE").expect("TEST_REMOTE holds the server's URL");
    shares(|project| {
        project.set("NVCACHE_REMOTE", &url);
    });
}
