-- FINAL sees each shard, merged table or buffer alone, so their rows are combined once more.
-- The inner names differ from the columns', which an alias would hide.
SELECT {% for column in columns %}__bh_c{{ loop.index0 }} AS {{ column }}{{ "" if loop.last else ", " }}{% endfor %}
{{ ", " ~ derived | join(", ") if derived else "" }}
FROM (
    SELECT {% for sql in combined %}{{ sql }} AS __bh_c{{ loop.index0 }}{{ "" if loop.last else ", " }}{% endfor %}
    {{ "" }}
    -- Some aggregates depend on the order of their rows.
    FROM ({{ rows }}{{ " ORDER BY __bh_order" if is_buffer else "" }})
    GROUP BY {{ key }}
    {% if sums %}
    -- A merge drops a row whose sums are all zero.
    HAVING {% for index in sums %}ifNull(__bh_c{{ index }} != 0, 1){{ "" if loop.last else " OR " }}{% endfor %}
    {{ "" }}
    {% endif %}
);
