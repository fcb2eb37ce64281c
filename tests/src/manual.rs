//! Compiles the Rust samples of the README and of every page under `docs/`.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    configuration: "docs/configuration.md",
    credentials: "docs/credentials.md",
    fleets: "docs/fleets.md",
    guide: "docs/guide.md",
    breakdown: "docs/breakdown.md",
    batches: "docs/batches.md",
    nested_reads: "docs/nested-reads.md",
    deploys: "docs/deploys.md",
    tags: "docs/tags.md",
    penetration: "docs/penetration.md",
    observability: "docs/observability.md",
    postgres: "docs/postgres.md",
    other_writers: "docs/other-writers.md",
}
