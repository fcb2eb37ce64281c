CREATE TABLE IF NOT EXISTS users (
    login TEXT PRIMARY KEY,
    name TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS products (
    tenant BIGINT NOT NULL,
    id BIGINT NOT NULL,
    name TEXT NOT NULL,
    cents BIGINT NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE TABLE IF NOT EXISTS banners (
    page TEXT PRIMARY KEY,
    message TEXT NOT NULL
);

INSERT INTO products VALUES (1, 1, 'Kettle', 2400), (1, 2, 'Teapot', 1800) ON CONFLICT DO NOTHING;
INSERT INTO banners VALUES ('home', 'Welcome') ON CONFLICT DO NOTHING;
