"""What every service needs: settings, access, health and logs."""
