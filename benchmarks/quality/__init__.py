"""Test errors on a folder of tables, beside CatBoost and AutoGluon."""
