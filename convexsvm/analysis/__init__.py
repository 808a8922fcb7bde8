"""Tools that study a problem or a solution. Most files are named after their public function."""
