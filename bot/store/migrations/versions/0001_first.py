"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
Instant = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "projects",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("path", sa.Text, nullable=False),
        sa.Column("ignore_before", Instant, nullable=False),
        sa.Column("swept_until", Instant),
        sa.Column("hooked_at", Instant),
        sa.Column("paused", sa.Boolean, nullable=False),
    )
    op.create_table(
        "inbox",
        sa.Column("project_id", sa.BigInteger, primary_key=True),
        sa.Column("iid", sa.BigInteger, primary_key=True),
        sa.Column("note_id", sa.BigInteger, primary_key=True),
    )
    op.create_table(
        "requests",
        sa.Column("id", Serial, primary_key=True),
        sa.Column("project_id", sa.BigInteger, nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("iid", sa.BigInteger, nullable=False),
        sa.Column("note_id", sa.BigInteger, nullable=False),
        sa.Column("requester_id", sa.BigInteger, nullable=False),
        sa.Column("requester", sa.Text, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("url", sa.Text),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("sha", sa.Text),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("asked_at", Instant, nullable=False),
        sa.Column("accepted_at", Instant, nullable=False),
        sa.Column("deadline", Instant, nullable=False),
        sa.Column("stage", sa.Text, nullable=False),
        sa.Column("line", sa.JSON, nullable=False),
        sa.Column("changed_at", Instant, nullable=False),
        sa.Column("evidence", sa.JSON, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("reply_id", sa.BigInteger),
        sa.Column("replied", sa.Integer, nullable=False),
        sa.UniqueConstraint("project_id", "iid", "note_id", name="one_request_per_comment"),
        sa.Index("requests_by_stage", "stage", "id"),
        sa.Index("requests_by_change", "stage", "changed_at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "events",
        sa.Column("id", Serial, primary_key=True),
        sa.Column(
            "request_id", Serial, sa.ForeignKey("requests.id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("at", Instant, nullable=False),
        sa.Column("line", sa.JSON, nullable=False),
        sa.Index("events_by_request", "request_id"),
    )
    op.create_table(
        "waits",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("condition", sa.Text, nullable=False),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("created_at", Instant, nullable=False),
        sa.Column("deadline", Instant, nullable=False),
        sa.Column("line", sa.JSON, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("finished_at", Instant),
        sa.Index("waits_by_end", "finished_at", "id"),
    )
