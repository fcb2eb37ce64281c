//! Compiles the Rust samples of the README, of every page under `docs/`, and of the cloud recipes.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    batches: "docs/batches.md",
    configuration: "docs/configuration.md",
    fleets: "docs/fleets.md",
    guide: "docs/guide.md",
    live_settings: "docs/live-settings.md",
    nested_reads: "docs/nested-reads.md",
    observability: "docs/observability.md",
    recipes: "docs/recipes.md",
    tags: "docs/tags.md",
    cloud_credentials: "examples/cloud-credentials.md",
}
