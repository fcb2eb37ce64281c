//! What a rule's options mean, how far a clear reaches, and who stands by.

use rustix::process::Signal;
use seawall::KeyspaceBuilder;
use seawall_tests::{Database, Server, eventually, small_or_full};

use crate::PATIENCE;
use crate::process::Process;
use crate::shelf::Shelf;
use crate::stage::{REPORTS, Stage, USER_RULE, USERS, connect};

on_both!(
    a_nullable_column_gives_the_keys_of_an_option,
    only_a_change_of_a_watched_column_or_of_the_key_invalidates,
    a_clear_reaches_only_what_its_rule_could_have_named,
    a_rule_that_does_not_fit_is_kept_out_of_the_cache_while_the_others_go_on,
    deployments_with_their_own_redis_or_their_own_rules_are_all_invalidated,
);

async fn a_nullable_column_gives_the_keys_of_an_option<D: Database>() {
    let rules = "[[table]]\nname = 'texts'\nlowercase = ['language']
        keys = [{ keyspace = 'text', columns = ['id', 'language'] }]";
    let schema = "CREATE TABLE texts (id int NOT NULL, language varchar(2))";
    let (stage, _follower) = Stage::<D>::followed(schema, rules).await;
    let texts = stage.shelf::<(u32, Option<String>)>("text");
    let keys = [(1, Some("de".into())), (1, None), (1, Some("fr".into())), (2, None)];
    texts.fill(&keys).await;

    stage.write("INSERT INTO texts VALUES (1, 'DE'), (1, NULL)").await;

    assert_eq!(texts.gone(keys.clone()).await, keys[..2]);
}

async fn only_a_change_of_a_watched_column_or_of_the_key_invalidates<D: Database>() {
    let (stage, _follower) =
        Stage::<D>::followed(USERS, &format!("{USER_RULE}watch = ['name']")).await;
    let users = stage.users().await;

    stage.write(&"UPDATE users SET team = team + 1;".repeat(10)).await;
    assert!(users.gone(1..=9).await.is_empty());

    let script = "UPDATE users SET name = NULL WHERE id = 1; UPDATE users SET id = 20 WHERE id = 2;
        DELETE FROM users WHERE id = 3";
    stage.write(script).await;
    assert_eq!(users.gone(1..=9).await, [1, 2, 3]);
}

async fn a_clear_reaches_only_what_its_rule_could_have_named<D: Database>() {
    let (stage, follower) =
        Stage::<D>::followed(USERS, &format!("{USER_RULE}tags = ['team-{{team}}']")).await;
    let tags = |it: KeyspaceBuilder<i64, bool>| it.tags(|id, _| vec![format!("brand-{id}")]);
    let (teams, unrelated) = (stage.teams().await, Shelf::new(&stage.clients, "brand-page", tags));
    let brands = Vec::from_iter(0..small_or_full(200, 2000));
    unrelated.fill(&brands).await;
    let rows = D::numbers(100, small_or_full(20_000, 300_099));

    for script in [
        &format!("INSERT INTO users SELECT n, 'new', n FROM {rows}"),
        "ALTER TABLE users ADD age int",
    ] {
        teams.fill(&[1, 2]).await;
        stage.database.sql(script).await;
        stage.next_heartbeat().await;

        assert_eq!(teams.gone([1, 2]).await, [1, 2], "{script}");
        assert!(unrelated.gone(brands.clone()).await.is_empty(), "{script}");
    }
    follower.logs("clearing the rule's tags: one transaction changed too many rows").await;
}

async fn a_rule_that_does_not_fit_is_kept_out_of_the_cache_while_the_others_go_on<D: Database>() {
    let stage = Stage::<D>::prepared(USERS, USER_RULE).await;
    let (users, orders, teams) = (stage.users().await, stage.shelf("order"), stage.teams().await);
    orders.fill(&[1]).await;
    let order_rule = USER_RULE.replace("user", "order");
    stage.write_rules(&format!("{USER_RULE}{order_rule}tags = ['team-{{id}}']"));

    let _follower = stage.start_follower();
    stage.first_report().await;
    stage
        .readers_see("why", |it| it.problem.as_ref().is_some_and(|it| it.contains("no table")))
        .await;
    assert!(stage.ask("status", "").await.contains("line 5 of the rules: there is no table"));
    assert!(!orders.caches(&1).await && !teams.caches(&1).await);
    users.fill(&[1, 2]).await;
    stage.write("DELETE FROM users WHERE id = 1").await;
    assert_eq!(users.gone([1, 2]).await, [1]);

    stage.database.sql("CREATE TABLE orders (id bigint PRIMARY KEY)").await;
    stage.database.sql(&stage.printed_sql().await).await;
    stage.readers_see("it is mended", |it| it.problem.is_none()).await;
    stage.next_heartbeat().await;
    orders.fill(&[1, 2]).await;
    stage.write("INSERT INTO orders VALUES (2)").await;
    assert_eq!(orders.gone([1, 2]).await, [2]);
}

async fn deployments_with_their_own_redis_or_their_own_rules_are_all_invalidated<D: Database>() {
    let (stage, first) = Stage::<D>::followed(USERS, USER_RULE).await;
    let other_redis = Server::start().await;
    let others = connect(&other_redis).await;
    let with_other_redis = Process::start(stage.command_for(&other_redis, &stage.database.url()));
    with_other_redis.logs("clearing").await;
    stage.write_rules(&USER_RULE.replace("\"user\"", "\"profile\""));
    let with_other_rules = stage.start_follower();
    with_other_rules.logs("clearing").await;
    let has_reports =
        async || stage.redis.command(["HEXISTS", REPORTS, "seawall_shop__3"]).await.integer() == 1;
    eventually("the other rules have a report", PATIENCE, has_reports).await;
    let standby = stage.start_follower();
    standby.logs("standing by").await;
    let has_report = async || other_redis.command(["HLEN", REPORTS]).await.integer() >= 2;
    eventually("the other Redis has a report", PATIENCE, has_report).await;
    let shelves =
        [stage.shelf("user"), stage.shelf("profile"), Shelf::new(&others, "user", |it| it)];
    for shelf in &shelves {
        shelf.fill(&[1, 2]).await;
    }

    stage.database.sql("DELETE FROM users WHERE id = 1").await;

    for shelf in &shelves {
        shelf.goes(&1).await;
        assert!(shelf.gone([2]).await.is_empty());
    }
    assert!(first.end(Signal::TERM).await.success());
}
