//! The README shows the quickstart as it is.

#[test]
fn the_quickstart_is_the_readmes_own_code() {
    let lines = |text: &str| text.lines().collect::<Vec<_>>().join("\n");
    let quickstart = lines(include_str!("../examples/quickstart.rs"));
    assert!(lines(include_str!("../README.md")).contains(&quickstart));
}
