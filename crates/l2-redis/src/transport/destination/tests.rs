use super::*;

fn describe(settings: &ConnectSettings) -> String {
    let destination = match Destination::new(settings) {
        Ok(destination) => destination,
        Err(error) => return format!("{error:?}"),
    };
    let login = |credentials: Login| {
        let [username, password] = [credentials.username, credentials.password];
        format!("{}:{}", username.unwrap_or_default(), password.unwrap_or_default())
    };
    let topology = match destination.topology {
        Topology::Single => "single".to_owned(),
        Topology::Cluster => "cluster".to_owned(),
        Topology::Sentinel { service, credentials } => format!("{service}({})", login(credentials)),
    };
    let seeds: Vec<_> = destination.seeds.iter().map(Address::to_string).collect();
    let tls = if destination.tls { " tls" } else { "" };
    format!(
        "{topology} {} {} {}{tls}",
        seeds.join(","),
        login(destination.credentials),
        destination.database
    )
}

#[test]
fn the_spellings_of_other_clients_are_understood() {
    for (url, expected) in [
        (" redis://a\n", "single a:6379 : 0"),
        ("\u{feff}\"redis://:p@a\"\r\n", "single a:6379 :p 0"),
        ("'redis://:\"p\"@a'", "single a:6379 :\"p\" 0"),
        ("REDIS://a:1/", "single a:1 : 0"),
        ("valkeys://u:p%40%2F@a:1/300", "single a:1 u:p@/ 300 tls"),
        ("redis://:p@q:r@[::1]:1?db=2&protocol=resp2", "single [::1]:1 :p@q:r 2"),
        ("redis+ssl://p@a?database=2", "single a:6379 :p 2 tls"),
        ("redis://u:@a", "single a:6379 u: 0"),
        ("unix:/run/r.sock", "single /run/r.sock : 0"),
        ("redis+unix:///run/r%20.sock?db=1&user=u&pass=p", "single /run/r .sock u:p 1"),
        ("redis-socket://p@/run/r@1.sock", "single /run/r@1.sock :p 0"),
        ("redis-cluster://a:1, b,[::1]:3/0", "cluster a:1,b:6379,[::1]:3 : 0"),
        ("rediss-cluster://u:p@a:1?node=b:2&node=c:3", "cluster a:1,b:2,c:3 u:p 0 tls"),
        ("redis-sentinel://a,b:2/main", "main(:) a:26379,b:2 : 0"),
        ("redis+sentinel://:p@a/main/3", "main(:) a:26379 :p 3"),
        ("rediss-sentinel://p@a:1,b:2/3#main", "main(:) a:1,b:2 :p 3 tls"),
        ("redis-sentinel://a?sentinelMasterId=main", "main(:) a:26379 : 0"),
        (
            "redis-sentinel://a:1/1?sentinelServiceName=m&node=b:2&sentinelUsername=s&sentinelPassword=t",
            "m(s:t) a:1,b:2 : 1",
        ),
    ] {
        assert_eq!(describe(&ConnectSettings::new(url)), expected, "{url}");
    }
}

#[test]
fn a_bad_url_is_refused_by_name_without_its_password() {
    for (url, cause) in [
        ("", "scheme"),
        ("a:6379", "scheme"),
        ("u:secret@a://b", "scheme"),
        ("http://:secret@a", "`http`"),
        ("redis://", "host"),
        ("redis://:secret@", "host"),
        ("redis://u:secret", "port"),
        ("redis://:secret@a:99999", "port"),
        ("redis://u:1/secret@a", "percent-encode"),
        ("redis://u:1?secret=x@a", "percent-encode"),
        ("redis://u:1#secret@a", "percent-encode"),
        ("redis://a?password=x&secret", "percent-encode"),
        ("redis://a?password=x&secret=y", "percent-encode"),
        ("redis-cli -u redis://:secret@a", "scheme"),
        ("redis://a?password=x#secret", "fragment"),
        ("redis://:secret%ff@a", "UTF-8"),
        ("redis://:secret@a?ssl=true", "`ssl`"),
        ("redis://a?protocol=resp3", "`protocol`"),
        ("redis://a/secret", "database"),
        ("redis://a/1?db=2", "two different databases"),
        ("redis://:secret@a?password=secret2", "two different passwords"),
        ("redis://a,b", "several hosts"),
        ("redis://a?sentinelPassword=secret", "redis-sentinel://"),
        ("rediss://a/#insecure", "#insecure"),
        ("redis-cluster://a/1", "database 0"),
        ("redis-cluster://a?node=b/secret", "host:port"),
        ("redis-sentinel://a/0", "service name"),
        ("unix://run/r.sock", "absolute path"),
    ] {
        let error = describe(&ConnectSettings::new(url));
        assert!(error.starts_with("Invalid") && error.contains(cause), "{url}: {error}");
        assert!(!error.contains("secret"), "{url}: {error}");
    }
}

#[test]
fn settings_complete_the_url_and_may_not_contradict_it() {
    let with_password = |url| {
        describe(&ConnectSettings { password: Some("p".into()), ..ConnectSettings::new(url) })
    };
    assert_eq!(with_password("redis://a"), "single a:6379 :p 0");
    assert_eq!(with_password("redis://u@a"), "single a:6379 u:p 0");
    assert_eq!(with_password("redis://u:p@a"), "single a:6379 u:p 0");
    assert!(with_password("redis://u:q@a").contains("two different passwords"));

    let plain =
        ConnectSettings { tls_ca_file: Some("ca.pem".into()), ..ConnectSettings::new("redis://a") };
    assert!(describe(&plain).contains("tls_ca_file"));
}

#[test]
fn an_option_after_a_comma_is_not_a_host() {
    for scheme in ["rediss", "rediss-cluster", "rediss-sentinel"] {
        let url = format!("{scheme}://h:6380,password=secret=,ssl=True");
        let error = Destination::parse(&ConnectSettings::new(url)).err().unwrap();
        assert!(error.contains("follow a comma") && !error.contains("secret"), "{error}");
    }
}
