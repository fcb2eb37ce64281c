//! One copy on its default database, without Redis.

use serde_json::json;

use crate::service::Service;

#[tokio::test]
async fn a_malformed_key_is_400_and_a_missing_row_is_404() {
    let shop = Service::start(&[]).await;
    for (path, status) in [
        ("/tenants/1/products/1", 200),
        ("/tenants/1/products/0", 400),
        ("/tenants/1/products/kettle", 400),
        ("/tenants/1/products/3", 404),
        ("/tenants/2/products/1", 404),
        ("/tenants/2/products", 404),
        ("/users/not%20a%20login", 400),
        ("/users/unknown", 404),
    ] {
        assert_eq!(shop.status(path).await, status, "{path}");
    }
}

#[tokio::test]
async fn a_write_that_makes_no_sense_is_refused() {
    let shop = Service::start(&[]).await;
    let user = json!({ "login": "first", "name": "A customer" });
    assert_eq!(shop.post("/users", user.clone()).await, 201);
    assert_eq!(shop.post("/users", json!({ "login": "first", "name": "Another" })).await, 409);
    assert_eq!(shop.read("/users/first").await, user);

    assert_eq!(shop.post("/users", json!({ "login": "a b", "name": "A customer" })).await, 400);
    assert_eq!(shop.put("/banner", json!("two\nlines")).await, 400);
    assert_eq!(shop.put("/tenants/1/products/0", json!({ "name": "Cup", "cents": 1 })).await, 400);
    assert_eq!(shop.post("/tenants/1/discount", json!({ "percent": 101 })).await, 400);
}

#[tokio::test]
async fn a_tenants_writes_show_at_once_and_leave_other_tenants_alone() {
    let shop = Service::start(&[]).await;
    assert_eq!(shop.status("/tenants/2/products/1").await, 404);
    assert_eq!(shop.status("/tenants/2/products").await, 404);

    assert_eq!(
        shop.put("/tenants/2/products/1", json!({ "name": "Cup", "cents": 500 })).await,
        204
    );
    assert_eq!(shop.read("/tenants/2/products/1").await["cents"], 500);
    assert_eq!(shop.read("/tenants/2/products").await[0]["cents"], 500);

    assert_eq!(shop.post("/tenants/2/discount", json!({ "percent": 10 })).await, 204);
    let cup = json!({ "id": 1, "name": "Cup", "cents": 450 });
    assert_eq!(shop.read("/tenants/2/products/1").await, cup);
    assert_eq!(shop.read("/tenants/2/products").await, json!([cup]));
    assert_eq!(shop.read("/tenants/1/products/1").await["cents"], 2400);
}
