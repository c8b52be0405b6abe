"""Times correct builds side by side, and shows where their time goes."""
