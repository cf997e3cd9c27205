"""An index of the calls that stand in the way of an equal one."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.get_bind().exec_driver_sql(
        """CREATE INDEX calls_in_the_way ON executor.calls (coalesce(explicit_digest, arguments_digest), tool, ref)
           WHERE status IN ('awaiting_approval', 'unknown') OR code = 'denied_by_person'
               OR (approved AND status < 'succeeded')"""
    )


def downgrade() -> None:
    op.drop_index("calls_in_the_way", schema="executor")
