use nova_engine::ids::BucketId;
use nova_engine::names::{of_text, stream, text_of, text_range};
use nova_model::KEY_BYTES_MAX;
use proptest::prelude::*;

use crate::seeded;

/// Keys that often share a start, and often cross a path segment's end.
fn keys() -> impl Strategy<Value = String> {
    (prop_oneof![Just(0usize), 120usize..128], "[aAb/.%é日]{1,6}")
        .prop_map(|(shared, end)| "k".repeat(shared) + &end)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1024, ..seeded() })]

    #[test]
    fn names_sort_as_keys_do_and_none_is_a_folder_of_another(a in keys(), b in keys()) {
        let (name_a, name_b) = (of_text("f/", &a), of_text("f/", &b));
        prop_assert_eq!(name_a.cmp(&name_b), a.cmp(&b));
        prop_assert!(!name_b.starts_with(&(name_a.clone() + "/")), "one is a folder");
        prop_assert_eq!(text_of("f/", &name_a), Some(a));
    }

    #[test]
    fn a_listing_starts_exactly_at_its_prefix(prefix in keys(), key in keys()) {
        let (common, before) = text_range("f/", &prefix);
        prop_assert_eq!(of_text("f/", &key) > before, key >= prefix);
        prop_assert!(of_text("f/", &(prefix + &key)).starts_with(&common));
    }
}

#[test]
fn the_longest_key_fits_every_store() {
    let name = stream(BucketId(u64::MAX), &"K".repeat(KEY_BYTES_MAX));
    assert!(name.len() <= 900);
    assert!(name.split('/').all(|segment| segment.len() <= 210));
    assert_eq!(name, name.to_lowercase());
}
