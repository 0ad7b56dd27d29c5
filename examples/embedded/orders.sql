-- The table that some other application owns, with rows to look at.
CREATE TABLE orders (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  shop text NOT NULL,
  item text NOT NULL,
  quantity integer NOT NULL
);

INSERT INTO orders (shop, item, quantity) SELECT 'default', 'tea', n FROM generate_series(1, 1200) AS n;
