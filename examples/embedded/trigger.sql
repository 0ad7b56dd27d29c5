-- Announces the key alone: a whole row could exceed NOTIFY's limit, and so fail the application's own write.
CREATE OR REPLACE FUNCTION announce_order() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF TG_OP = 'TRUNCATE' THEN PERFORM pg_notify('orders', ''); RETURN NULL; END IF;
  IF TG_OP <> 'INSERT' THEN PERFORM pg_notify('orders', OLD.shop || '/' || OLD.id); END IF;
  IF TG_OP <> 'DELETE' THEN PERFORM pg_notify('orders', NEW.shop || '/' || NEW.id); END IF;
  RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER announce_order AFTER INSERT OR UPDATE OR DELETE ON orders
  FOR EACH ROW EXECUTE FUNCTION announce_order();

CREATE OR REPLACE TRIGGER announce_truncation AFTER TRUNCATE ON orders EXECUTE FUNCTION announce_order();
