"""The distributor delivers reports and notices from the outbox."""
