"""The methods for a solve that its engines cannot finish. pipeline/rescues.py has their order."""
